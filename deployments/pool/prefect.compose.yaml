# Prefect on PostgreSQL. Set the three variables, then: docker compose -f deployments/pool/prefect.compose.yaml up -d
services:
  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?letters and digits, since it goes into a URL}
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, prefect]
      interval: 5s
    volumes:
      - postgres:/var/lib/postgresql/data
    restart: unless-stopped

  prefect:
    # Redraft's own image, so that the server and the workers have one release of Prefect.
    build: {context: ../.., dockerfile: deployments/Containerfile}
    entrypoint: [prefect, server, start, --host, 0.0.0.0]
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD}@postgres/prefect
      PREFECT_SERVER_API_AUTH_STRING: ${PREFECT_API_AUTH_STRING:?user:password}
      PREFECT_SERVER_ANALYTICS_ENABLED: "false"
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /data/ui
      # Forgets flow runs after 90 days.
      PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED: events,flow_runs
    ports:
      - ${PRIVATE_ADDRESS:?this machine's address on the workers' network}:4200:4200
    depends_on:
      postgres: {condition: service_healthy}
    restart: unless-stopped

volumes:
  postgres:
