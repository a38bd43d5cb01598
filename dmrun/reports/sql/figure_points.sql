SELECT * FROM (
    SELECT {panel} AS panel, {series} AS series, {x} AS x, {y}::DOUBLE AS y FROM ({subquery})
) WHERE x IS NOT NULL AND isfinite(y)
