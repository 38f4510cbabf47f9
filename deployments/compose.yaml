# SUITES=/path/to/suites REDRAFT_ENV=/path/to/redraft.env docker compose -f deployments/compose.yaml up -d
services:
  redraft:
    build: {context: .., dockerfile: deployments/Containerfile}
    command: [serve, suite.yaml]
    env_file: ${REDRAFT_ENV:?the path of your copy of redraft.env.example}
    volumes:
      - ${SUITES:?the folder that holds suite.yaml}:/suites:ro
      - data:/data
    # The servers listen on loopback, which this makes the host's.
    network_mode: host
    # Something must reap the processes that checks and killed servers leave.
    init: true
    stop_grace_period: 90s
    restart: unless-stopped

volumes:
  data:
