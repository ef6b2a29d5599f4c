# Gate pull requests and main. Save as .github/workflows/evaluate.yaml in your project, whose requirements.txt names
# Sevenlink with the s3 extra. A pull request is compared with its merge base, and a push to main with the last allowed
# run. Those runs of main also serve a pull request whose merge base cannot be run as it was.
name: evaluate
on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    env:
      SEVENLINK_STORE: s3://evals/store
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the merge base is in the history
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt
      - name: Evaluate
        run: >-
          sevenlink run suites/support/suite.yaml --baseline "git:origin/${GITHUB_BASE_REF:-main}"
          --junit junit.xml --summary "$GITHUB_STEP_SUMMARY"
        env: # add your model's key here
          AWS_ACCESS_KEY_ID: ${{ secrets.EVALS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.EVALS_SECRET_ACCESS_KEY }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: junit
          path: junit.xml
