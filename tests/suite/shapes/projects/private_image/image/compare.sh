#!/bin/sh
# Runs a script, and compares what it prints with a file.
set -e
sh "$1" | diff -u "$2" -
echo "$1 prints what is expected"
