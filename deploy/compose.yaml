# Prefect on PostgreSQL, a process worker and an S3 server. See docs/reference/prefect.md.
# Every secret comes from the environment or from deploy/.env, and has no default.
name: sevenlink

x-image: &image
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?choose an S3 access key}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?choose an S3 secret key}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a database password}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, prefect]
      interval: 5s
      retries: 20

  prefect:
    <<: *image
    command: [prefect, server, start, --host, 0.0.0.0]
    environment:
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: postgres
      PREFECT_SERVER_DATABASE_NAME: prefect
      PREFECT_SERVER_DATABASE_USER: prefect
      PREFECT_SERVER_DATABASE_PASSWORD: ${POSTGRES_PASSWORD:?choose a database password}
      PREFECT_SERVER_API_AUTH_STRING: ${PREFECT_AUTH:?choose NAME:PASSWORD for Prefect}
      PREFECT_SERVER_UI_API_URL: /api
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:4200/api/health').raise_for_status()"]
      interval: 5s
      retries: 40

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: [server, -s3, -dir=/data, -ip.bind=0.0.0.0, -master.telemetry=false, -master.volumeSizeLimitMB=1024, -volume.max=0]
    environment: *s3-keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]

  # Makes the bucket, and is tried again until the S3 server is up.
  bucket:
    <<: *image
    restart: on-failure
    command: [python, -c, "import s3fs; s3fs.S3FileSystem().makedirs('evals', exist_ok=True)"]
    environment: &s3-client
      <<: *s3-keys
      AWS_ENDPOINT_URL: http://s3:8333
      AWS_DEFAULT_REGION: us-east-1
    depends_on: [s3]

  worker:
    <<: *image
    # Model keys, such as OPENAI_API_KEY and ANTHROPIC_API_KEY, and whatever else your suites read: NAME=VALUE a line.
    env_file: [{path: worker.env, required: false}]
    environment:
      <<: *s3-client
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: ${PREFECT_AUTH:?choose NAME:PASSWORD for Prefect}
      SEVENLINK_STORE: s3://evals/store
    extends: {file: ../compose.project.yaml, service: worker}
    depends_on:
      prefect: {condition: service_healthy}
      bucket: {condition: service_started}

volumes:
  postgres:
  s3:
