-- Format 5 of state.db. Do not edit it: append a migration in schema.rs.

CREATE TABLE host (id TEXT NOT NULL);

CREATE TABLE pin (
    only INTEGER PRIMARY KEY CHECK (only = 1),
    root TEXT NOT NULL,
    trunk TEXT NOT NULL,
    remote TEXT
);

CREATE TABLE journals (
    root TEXT PRIMARY KEY,
    start TEXT NOT NULL,
    seen TEXT NOT NULL
);

CREATE TABLE executions (
    approval TEXT NOT NULL,
    runs TEXT NOT NULL,
    state TEXT NOT NULL,
    exit_code INTEGER,
    reason TEXT,
    started_at TEXT NOT NULL,
    ended_at TEXT,
    PRIMARY KEY (approval, runs)
);

CREATE TABLE spend (
    task TEXT NOT NULL,
    run TEXT NOT NULL,
    agent TEXT NOT NULL,
    quarter TEXT NOT NULL,
    model TEXT NOT NULL,
    usage TEXT NOT NULL,
    PRIMARY KEY (task, run, agent, quarter, model)
);

CREATE TABLE pauses (
    agent TEXT PRIMARY KEY,
    paused INTEGER NOT NULL,
    at TEXT NOT NULL
);

CREATE TABLE inbox (
    key TEXT PRIMARY KEY,
    at INTEGER NOT NULL,
    request TEXT,
    attempt TEXT,
    outcome TEXT
);

CREATE INDEX inbox_open ON inbox (at) WHERE request IS NOT NULL;

CREATE TABLE outbox (
    id INTEGER PRIMARY KEY,
    channel TEXT NOT NULL,
    at INTEGER NOT NULL,
    message TEXT NOT NULL
);

CREATE TABLE notes (
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (kind, key)
);

CREATE TABLE members (
    name TEXT PRIMARY KEY,
    role TEXT NOT NULL,
    is_program INTEGER NOT NULL,
    password TEXT
);

CREATE TABLE passkeys (
    id TEXT PRIMARY KEY,
    member TEXT NOT NULL,
    key TEXT NOT NULL,
    at INTEGER NOT NULL
);

CREATE TABLE passes (
    digest TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    member TEXT NOT NULL,
    expires INTEGER NOT NULL
);

CREATE TABLE chats (
    session TEXT NOT NULL,
    number INTEGER NOT NULL,
    at INTEGER NOT NULL,
    entry TEXT NOT NULL,
    PRIMARY KEY (session, number)
);
