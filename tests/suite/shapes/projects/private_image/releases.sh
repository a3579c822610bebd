#!/bin/sh
printf '%s\n' 1.10 1.9 1.2 | sort -t . -k 2
