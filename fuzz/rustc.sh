#!/bin/sh
# Compiles this crate with the coverage counters that libFuzzer reads. Its dependencies are those of
# an ordinary debug build.
case " $* " in
  *" --crate-name agentlab "* | *" --crate-name fuzz "*) ;;
  *) exec "$@" ;;
esac
exec "$@" -Cpasses=sancov-module \
  -Cllvm-args=-sanitizer-coverage-level=3 \
  -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
  -Cllvm-args=-sanitizer-coverage-pc-table \
  -Cllvm-args=-sanitizer-coverage-trace-compares
