# `cier up` registers these. By hand: `prefect deploy --all`, in the folder that holds ./data.
name: cier

# The code is installed beside the worker, so there is nothing to fetch.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $PWD }}"

deployments:
  - name: full-benchmark
    description: >-
      Every model on all splits of every dataset in ./data, or of the built-in synthetic sample if
      there is none. The preset is `paper` where a GPU can hold it, and `small` otherwise.
    entrypoint: cier_flows.pipelines.benchmark.benchmark
    work_pool: &work_pool
      name: cier
      job_variables:
        working_dir: "{{ $PWD }}"
        env:
          CIER_DEPLOYED: "1" # the process runs our flow alone, so its imports may be hurried

  - name: quick-benchmark
    description: >-
      The short form: split 1 with the `small` preset, on at most 1,200 training rows and 150 test
      rows of each dataset.
    entrypoint: cier_flows.pipelines.benchmark.benchmark
    work_pool: *work_pool
    parameters:
      splits: [1]
      preset: small
      overrides:
        max_training_rows: 1200
        max_held_out_rows: 150

  - name: ablations
    description: CIER beside each of the paper's ablations, on the data of `full-benchmark`.
    entrypoint: cier_flows.pipelines.benchmark.benchmark
    work_pool: *work_pool
    parameters:
      models: [ablations]

  - name: grid
    description: >-
      The paper's grid over λ and γ, or any other settings. It chooses on the validation rows, and
      runs only the choice on the test rows.
    entrypoint: cier_flows.pipelines.grid.grid
    work_pool: *work_pool

  - name: retrain
    description: A final model from every row, with the settings and epochs that a benchmark chose.
    entrypoint: cier_flows.pipelines.retrain.retrain
    work_pool: *work_pool

  - name: retrain
    description: A final model from every row, with the settings and epochs that a benchmark chose.
    entrypoint: cier_flows.pipelines.retrain.retrain
    work_pool: *work_pool

  - name: prepare
    description: A dataset from a file or URL of reviews. Put it in ./data for `full-benchmark`.
    entrypoint: cier_flows.pipelines.prepare.prepare
    work_pool: *work_pool

  - name: sentiment-cf
    description: The second paper's study, with its controls, on a file or URL of reviews.
    entrypoint: cier_flows.pipelines.sentiment_cf.sentiment_cf
    work_pool: *work_pool

  - name: report
    description: The tables, tests and plots of finished runs, and of anyone's predictions.
    entrypoint: cier_flows.pipelines.report.report
    work_pool: *work_pool
