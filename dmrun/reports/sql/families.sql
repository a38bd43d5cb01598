SELECT family FROM datasets WHERE family IS NOT NULL
GROUP BY family ORDER BY min(experiment), family
