CREATE VIEW weights AS FROM raw_weights;
CREATE VIEW predictions AS FROM raw_predictions;
CREATE VIEW meta_scores AS FROM raw_meta_scores;
CREATE VIEW comparisons AS FROM raw_comparisons;
CREATE VIEW contributions AS FROM raw_contributions;
