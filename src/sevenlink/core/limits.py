"""The limits on the size and number of inputs. Larger input is refused; docs/reference/limits.md lists them."""

MB = 1024 * 1024

CASE_BYTES = 8 * MB  # one row of a table
OUTPUT_BYTES = 8 * MB  # one output, as JSON
TRANSCRIPT_BYTES = 8 * MB  # one transcript, as JSON
TRANSCRIPT_MESSAGES = 10_000
CONVERSATION_TURNS = 200
ATTACHMENT_BYTES = 20 * MB  # all files of one case, and all that a prompt names itself
ATTACHMENTS = 100
START_S = 300  # for the process of `system.python` to import its function
BUILD_S = 1800  # for `system.build`
TRIALS = 1000  # of one case
EXPECTED_CALLS = 200  # of one case
CHECKS = 200  # of one case
STREAM_EVENTS = 200_000  # in one reply
HTTP_REPLY_BYTES = 16 * MB  # after decompression
DOCUMENT_BYTES = 128 * MB  # a JSON document that has to be parsed whole
DOCUMENT_VALUES = 10_000_000  # in such a document, counted by its commas and opening brackets
UNPACKED_BYTES = 2048 * MB  # all members of an archive (.eval, .xlsx), or all rows of a Parquet file
WORKBOOK_TEXTS = 1_500_000  # in its table of shared strings, where each costs about 150 bytes of memory
WORKBOOK_TEXT_BYTES = 64 * MB  # that table; in memory, a character may take four bytes
WORKBOOK_ELEMENTS = 300_000  # of XML that is held at once: its styles, one row, or all that follows a sheet's rows
PACKING_RATIO = 100  # a Parquet row group that is packed more tightly may unpack to no more than DOCUMENT_BYTES
PARQUET_ROWS = 10_000_000
SHEET_ROWS = 1_048_576  # as in Excel
SHEET_CELLS = 50_000_000  # with the empty ones before each row's last
NESTING_DEPTH = 100
SUITE_BYTES = 1 * MB
YAML_NODES = 100_000  # with aliases expanded
SLICE_VALUES = 500
CLASSES = 1000  # of one classification
CLASS_NAME = 200  # characters
SYSTEMS = 200  # in one ranking; a suite's variants; a release's suites
TRACE_SPANS = 10_000  # in one trace
TRACE_DEPTH = 200  # spans above one span
TRACE_BYTES = 128 * MB  # all spans of one trace
NAME_CHARACTERS = 100  # of the author of a label
FORM_BYTES = 1 * MB  # sent to the viewer
ADDRESS_BYTES = 32 * 1024  # asked of the viewer, with its query

# A bundle may come from a stranger.
BUNDLE_FILES = 100
BUNDLE_BYTES = 4096 * MB  # all files, as stored
BUNDLE_DOCUMENT_BYTES = 64 * MB  # each file that is not Parquet
RECORD_ROWS = 50_000_000
RECORD_BYTES = 16_384 * MB  # one Parquet file, unpacked
VERIFY_MEMORY_BYTES = 2048 * MB
VERIFY_CPU_S = 600  # per bundle
RESCORE_CPU_S = 3  # per score, and as much again for each 256 KB that it reads

# A larger project is not hashed, so its code is called in every run unless `inputs.files` narrows it.
PROJECT_FILES = 100_000
PROJECT_BYTES = 16 * 1024 * MB
