#!/bin/bash
# The paper's benchmark on 8 GPUs, one job to each. Submit it from a folder that all nodes share.
# If it runs out of time, submit it again: it goes on from its checkpoints.
#SBATCH --job-name=cier
#SBATCH --ntasks=8
#SBATCH --gpus-per-task=1
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=8G
#SBATCH --time=2-00:00:00
set -euo pipefail

source .venv/bin/activate
set -a
source shared-servers.env
set +a

# Whoever reaches a Dask port can run code as you, so every connection needs this key.
keys=$(umask 077 && mktemp -d -p "$PWD" .dask-XXXXXX)
trap 'kill $(jobs -p); rm -r "$keys"' EXIT
openssl req -x509 -newkey rsa:3072 -nodes -days 30 -subj /CN=cier \
    -keyout "$keys/key.pem" -out "$keys/cert.pem"
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE="$keys/cert.pem"
for role in SCHEDULER WORKER CLIENT; do
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$keys/cert.pem"
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$keys/key.pem"
done

scheduler="tls://$(hostname):8786"
dask scheduler --host "$scheduler" --no-dashboard --dashboard-address 127.0.0.1:0 &
srun dask worker "$scheduler" --nthreads 1 \
    --no-dashboard --dashboard-address 127.0.0.1:0 &
python -c "import sys, distributed; distributed.Client(sys.argv[1]).wait_for_workers(1)" "$scheduler"

cier benchmark data/TripAdvisor data/Yelp data/Amazon/MoviesAndTV --preset paper --dask "$scheduler"
