INSERT INTO plan_datasets
SELECT {plan_index}, md5_number(experiment || chr(0) || dataset), experiment, dataset, dataset_id,
       class_names, setting, generator, coalesce(source_file, source), params
FROM {plan_rows} WHERE entry = 'dataset';

INSERT INTO plan_units
SELECT {plan_index}, md5_number(concat_ws(chr(0), experiment, kind, name)), entry, experiment, kind,
       name, unit_id, scale, metric, method, if(entry = 'fallback', params ->> 'fallback', NULL),
       if(entry = 'fallback', (params ->> 'position')::INTEGER, NULL)
FROM {plan_rows} WHERE unit_id IS NOT NULL;

INSERT INTO plan_metadata
SELECT {plan_index}, entry, spec, source_file, params, sketch
FROM {plan_rows} WHERE entry IN ('sweep', 'file');
