#!/bin/sh
total=$(awk -f total.awk build/numbers)
echo "the total is $total"
[ "$total" = 5050 ]
