# This is laid out as the official template for Node and PostgreSQL is.
services:
  app:
    image: agentlab-test-peers
    command: sleep infinity
    volumes:
      - ../..:/workspaces:cached
    environment:
      DATABASE_URL: postgres://postgres:made-up@db/postgres
    network_mode: service:db
  db:
    image: agentlab-test-postgres
    restart: unless-stopped
    volumes:
      - postgres-data:/var/lib/postgresql/data
    environment:
      POSTGRES_PASSWORD: made-up

volumes:
  postgres-data:
