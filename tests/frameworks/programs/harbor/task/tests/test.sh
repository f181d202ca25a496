#!/bin/bash
if [ "$(cat /app/sum.txt)" = "42 apples" ]; then reward=1; else reward=0; fi
echo "$reward" >/logs/verifier/reward.txt
