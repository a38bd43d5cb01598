-- The mean of each dataset family. A row without a family is a separate group.
SELECT {key_columns}, avg({y}::DOUBLE) AS {y}
FROM (SELECT *, row_number() OVER () AS _row_index FROM ({subquery}))
GROUP BY {key_columns}, family, if(family IS NULL, _row_index, 0)
