SELECT command, started::TIMESTAMP_S AS started_utc, round(epoch(ended - started)) AS seconds,
       computed, status, versions
FROM runs ORDER BY started
