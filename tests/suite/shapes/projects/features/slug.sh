#!/bin/sh
echo "$1" | tr '[:upper:]' '[:lower:]' | tr ' ' '_'
