-- The keys of incoming results that the store lacks. A failure is included only if its run is new.
SELECT dataset_id || unit_id || run_id AS key FROM (
    FROM (FROM incoming ANTI JOIN (FROM stored WHERE failure IS NULL) USING (dataset_id, unit_id))
    ANTI JOIN stored USING (dataset_id, unit_id, run_id)
)
