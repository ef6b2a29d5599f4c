"""`sevenlink view`: a store as pages on 127.0.0.1. It calls only `sevenlink.api`, and draws with report/."""
