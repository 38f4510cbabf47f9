-- Pages filter and count by these, which would be too slow to read out of `evaluation`.
-- `failed_at` is 'check' or 'judge': the kind of the first hard verdict that was no pass. `failures` is a JSON list.
ALTER TABLE rounds ADD COLUMN failed_at VARCHAR;
ALTER TABLE rounds ADD COLUMN failures JSON;
ALTER TABLE rounds ADD COLUMN prefect_url VARCHAR;
ALTER TABLE reviews ADD COLUMN prefect_url VARCHAR;

UPDATE rounds SET
    failed_at = [
        v.source FOR v IN from_json(evaluation -> 'verdicts', '[{"source": "VARCHAR", "status": "VARCHAR", "soft": "BOOLEAN"}]')
        IF v.status != 'pass' AND NOT v.soft
    ][1],
    failures = to_json(list_sort(list_distinct(coalesce(evaluation ->> '$.findings[*].failure', []))));

-- What people decided. `(run, seq)` is the trial, and a higher `number` replaces a lower one. `(seen_run, seen_seq,
-- seen_round)` is the candidate that the reviewer saw. An edit or a repair goes on in the run `followed_by`.
CREATE TABLE decisions (
    id VARCHAR, run VARCHAR, seq INTEGER, number INTEGER, case_id VARCHAR, trial INTEGER,
    seen_run VARCHAR, seen_seq INTEGER, seen_round INTEGER, automatic VARCHAR, blind BOOLEAN,
    reviewer VARCHAR, action VARCHAR, scope VARCHAR, step VARCHAR, failure VARCHAR, note VARCHAR, output VARCHAR,
    followed_by VARCHAR, created_at TIMESTAMP
);

-- The decision that stands for each trial, and what came of it.
CREATE VIEW reviewed AS
SELECT d.*, next.seq AS followed_seq, CASE
    WHEN action = 'accept' THEN 'accepted'
    WHEN action = 'reject' THEN 'rejected'
    WHEN next.outcome IS NULL OR next.resumable THEN 'waiting'
    WHEN next.outcome = 'accepted' THEN 'accepted'
    ELSE 'returned' END AS state
FROM (FROM decisions QUALIFY number = max(number) OVER (PARTITION BY run, seq)) d
LEFT JOIN trials next ON (next.run, next.case_id, next.trial) = (d.followed_by, d.case_id, d.trial);

-- A pool's worker joins the lease whose epoch is `lead`, from the Prefect flow run `worker`. `status` and `reason` say
-- how a lease ended.
ALTER TABLE leases ADD COLUMN lead INTEGER;
ALTER TABLE leases ADD COLUMN worker VARCHAR;
ALTER TABLE leases ADD COLUMN status VARCHAR;
ALTER TABLE leases ADD COLUMN reason VARCHAR;
