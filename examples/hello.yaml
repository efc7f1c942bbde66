name: hello
command: echo "Hello from $JCS_CLUSTER" | tee "$JCS_OUTPUT/greeting.txt"
output: greeting
