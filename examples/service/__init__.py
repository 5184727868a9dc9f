"""A small web service on midline: `policy` has its pipeline, and `app` its routes."""
