-- The distinct values of the keys among a sweep's differences, each with one old and new plan row.
SELECT sweep, {keys}, if(old_row.rowid IS NULL, NULL, old_row) AS old_row,
       if(new_row.rowid IS NULL, NULL, new_row) AS new_row
FROM (
    SELECT sweep, {keys}, min([old_{entry}_row, new_{entry}_row]) AS row_pair
    FROM changes WHERE sweep = ? AND change NOT IN ('unchanged', 'pending') GROUP BY ALL
)
LEFT JOIN plan_{entry}s AS old_row ON old_row.rowid = row_pair[1]
LEFT JOIN plan_{entry}s AS new_row ON new_row.rowid = row_pair[2]
