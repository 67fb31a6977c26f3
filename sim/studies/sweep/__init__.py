"""From a sweep's results to answers: rankings, words, sensitivity and the report."""
