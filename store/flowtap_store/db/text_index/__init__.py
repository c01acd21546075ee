"""The text index, which spares a search from loading the flows that cannot match.

- It rules flows out, and proves the matches that masking leaves readable. The filter decides on the rest.
- It is a cache. The flows of any part that is missing, outdated or damaged are scanned.
- A segment covers a range of change numbers. A flow that is saved again gets a new number, and so leaves its segment.
- A segment holds each distinct text of its flows once, in blocks. Its bits say which may hold some five bytes.
- A process of its own builds it, in transactions as short as a tap's.
"""
