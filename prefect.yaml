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
    entrypoint: flows.benchmark.benchmark
    work_pool: &work_pool
      name: cier
      job_variables:
        working_dir: "{{ $PWD }}"

  - name: quick-benchmark
    description: >-
      The short form: split 1 with the `small` preset, on at most 1,200 training rows and 150 test
      rows of each dataset.
    entrypoint: flows.benchmark.benchmark
    work_pool: *work_pool
    parameters:
      splits: [1]
      preset: small
      overrides:
        max_training_rows: 1200
        max_held_out_rows: 150
