"""Charles sessions. The XML, zip and binary ones are first turned into the entries of the JSON one."""
