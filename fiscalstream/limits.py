"""Every fixed limit on input. docs/guarantees.md says what happens past each."""

BODY_BYTES = 256 * 1024
DOWNLOAD_BYTES = 8 * 1024 * 1024
DOWNLOAD_SECONDS = 60  # with its redirects
DOWNLOAD_REDIRECTS = 5
NESTING = 100
HEADER_BYTES = 8 * 1024
ALL_HEADERS_BYTES = 32 * 1024
HEADER_COUNT = 64
ID_CHARS = 256
TEXT_CHARS = 2048
VERDICT_EVENTS_BYTES = 64 * 1024
EVENTS_PER_DOCUMENT = 20_000
KEYS_PER_DOCUMENT = 100  # that used up a number
RECORD_BYTES = 512 * 1024
PARTITIONS = 1024
TOKENS = 10_000  # that are not revoked
ISSUERS_PER_TOKEN = 500
SIGN_OUTS = 1000  # of one token, in the 12 hours that a session lasts
CLOCK_SKEW_SECONDS = 300
IMPORTED_XML_BYTES = 10 * 1024**2
IMPORTED_XML_COPIES_BYTES = 64 * 1024**2  # a file of several documents is archived whole under each
ZIP_NESTING = 4  # ZIPs within one another, the outermost included
ZIP_FILES = 250_000  # in each
ZIP_BYTES = 32 * 1024**3  # unpacked, with all the ZIPs in it
ZIP_RATIO = 200  # of that size to the outermost ZIP's own
ZIP_BYTES_AT_ANY_RATIO = 16 * 1024**2
