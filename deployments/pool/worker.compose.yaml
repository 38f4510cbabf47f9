# POOL=evals SUITES=/path/to/suites WORKER_ENV=/path/to/worker.env docker compose -f deployments/pool/worker.compose.yaml up -d
services:
  worker:
    build: {context: ../.., dockerfile: deployments/Containerfile}
    entrypoint: [prefect, worker, start, --pool, "${POOL:?the work pool}", --type, process, --limit, "1"]
    env_file: ${WORKER_ENV:?the path of your copy of worker.env.example}
    environment:
      REDRAFT_SUITES: /suites
      DO_NOT_TRACK: "1"
    volumes:
      - ${SUITES:?the folder that holds the suites' folders}:/suites:ro
    init: true
    stop_grace_period: 30s
    restart: unless-stopped
