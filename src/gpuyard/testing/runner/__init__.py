"""All that a bundle runs: standard library only, and pytest for pytest tests."""

# Help for the flags that `gpuyard test` shares with bundles.
FLAGS = {
    "require_gpu": "fail if GPU tests cannot run; the default under CI=true",
    "allow_skip": "pass even if GPU tests cannot run, or there are no tests",
    "sanitize": "run GPU tests under the vendor's memory checker",
    "timeout": "seconds that each test may take",
    "filter": "only the tests whose name matches this regular expression",
    "junit": "where to write the JUnit file",
}
