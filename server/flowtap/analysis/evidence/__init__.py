"""What compare, trace and describe share: flows read as fields, judged by their values, and quoted safely."""
