#!/bin/bash
echo "$(($(paste -sd+ numbers.txt))) $UNIT" >sum.txt
