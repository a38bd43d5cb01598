-- The stored unit_id of custom code on a file ends with ':' and a digest of the file's class names.
CREATE TEMP MACRO strip_class_digest(stored_id) AS split_part(stored_id, ':', 1);

-- The id of the planned unit that a result belongs to. It matches no unit if the result depends on
-- other class names than the planned dataset's.
CREATE TEMP MACRO get_planned_unit_id(stored_id, stored_classes, planned_classes) AS
if(stored_classes = planned_classes, strip_class_digest(stored_id), stored_id);

-- Whether two values differ by more than rounding. NULL if either is.
CREATE TEMP MACRO values_differ(a, b) AS abs(a - b) > 1e-9 * greatest(abs(a), 1e-3);
