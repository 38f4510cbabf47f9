-- Times are UTC. There are no keys or indexes: one writer keeps rows unique, and indexes would slow every commit.

CREATE TABLE runs (
    id VARCHAR, suite VARCHAR, kind VARCHAR, parent VARCHAR, status VARCHAR, reason VARCHAR, trials INTEGER,
    contract_version VARCHAR, steps_version VARCHAR, spec JSON, prefect_url VARCHAR,
    created_at TIMESTAMP, ended_at TIMESTAMP
);

CREATE TABLE cases (run VARCHAR, id VARCHAR, position INTEGER, fields JSON);

CREATE TABLE leases (run VARCHAR, epoch INTEGER, holder JSON, claimed_at TIMESTAMP, ended_at TIMESTAMP);

-- `outcome` is NULL until the trial ends. `round` is that of the best candidate, whose artifact is `output`.
CREATE TABLE trials (
    run VARCHAR, seq INTEGER, case_id VARCHAR, trial INTEGER, epoch INTEGER, cohort INTEGER,
    outcome VARCHAR, reason VARCHAR, detail VARCHAR, resumable BOOLEAN,
    rounds INTEGER, round INTEGER, output VARCHAR, repairs JSON, checkpoint JSON, holdout JSON, updated_at TIMESTAMP
);

CREATE TABLE rounds (
    run VARCHAR, seq INTEGER, round INTEGER, repair VARCHAR, step VARCHAR, ran JSON,
    candidate VARCHAR, outputs JSON, valid BOOLEAN, score DOUBLE, evaluation JSON, decision JSON, created_at TIMESTAMP
);

CREATE TABLE reviews (
    run VARCHAR, seq INTEGER, round INTEGER, candidate VARCHAR, findings JSON,
    reason VARCHAR, detail VARCHAR, created_at TIMESTAMP
);

-- Results that belong to no one trial, such as a calibration or a study. Append-only.
CREATE TABLE documents (id VARCHAR, kind VARCHAR, key VARCHAR, body JSON, created_at TIMESTAMP);

-- The two money tables are append-only.
CREATE TABLE holds (
    call VARCHAR, run VARCHAR, seq INTEGER, round INTEGER, epoch INTEGER, suite VARCHAR, day DATE,
    key VARCHAR, purpose VARCHAR, role VARCHAR, model VARCHAR, lane VARCHAR,
    nanousd BIGINT, tokens BIGINT, scale DOUBLE, request JSON, created_at TIMESTAMP
);

-- A call's highest `number` counts: an uncertain charge can be followed by the real one.
CREATE TABLE settlements (
    call VARCHAR, run VARCHAR, number INTEGER, state VARCHAR, nanousd BIGINT, tokens BIGINT, over_hold BOOLEAN,
    usage JSON, reply JSON, usable BOOLEAN, error VARCHAR, seconds DOUBLE, created_at TIMESTAMP
);

CREATE VIEW calls AS
SELECT
    h.call, h.run, h.seq, h.round, h.epoch, h.suite, h.day, h.key, h.purpose, h.role, h.model, h.lane,
    coalesce(s.state, 'held') AS state,
    h.nanousd AS held_nanousd, h.tokens AS held_tokens, h.scale,
    coalesce(s.nanousd, 0) AS nanousd, coalesce(s.tokens, 0) AS tokens, coalesce(s.over_hold, false) AS over_hold,
    coalesce(s.settlements, 0) AS settlements,
    s.usage, h.request, s.reply, s.usable, s.error, s.seconds, h.created_at
FROM holds h
LEFT JOIN (
    SELECT
        run, call, max(number) AS settlements, arg_max(state, number) AS state,
        arg_max(nanousd, number) AS nanousd, arg_max(tokens, number) AS tokens, bool_or(over_hold) AS over_hold,
        arg_max(usage, number) AS usage, arg_max(reply, number) AS reply, bool_or(usable) AS usable,
        arg_max(error, number) AS error, max(seconds) AS seconds
    FROM settlements
    GROUP BY run, call
) s ON s.run = h.run AND s.call = h.call;

CREATE VIEW verdicts AS
SELECT run, seq, round, unnest(from_json(
    evaluation -> 'verdicts',
    '[{"check": "VARCHAR", "source": "VARCHAR", "status": "VARCHAR", "soft": "BOOLEAN"}]'
), max_depth := 2)
FROM rounds;

CREATE VIEW findings AS
SELECT run, seq, round, unnest(from_json(
    evaluation -> 'findings',
    '[{"check": "VARCHAR", "failure": "VARCHAR", "scope": "VARCHAR", "step": "VARCHAR", "soft": "BOOLEAN",
       "expected": "VARCHAR", "observed": "VARCHAR", "evidence": "JSON", "confidence": "VARCHAR"}]'
), max_depth := 2)
FROM rounds;
