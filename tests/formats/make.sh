#!/bin/sh
# Makes the folder `data` of one case anew, by running its create.sql: make.sh CASE PROGRAM
#
# PROGRAM is a build of reprise that writes the format of the case. `reprise sql` takes no checkpoint as it ends, so it
# leaves what a kill would. If create.sql makes a backup in `backup`, that is kept in place of the database.
# The folders of a format that has been released are never made again.
set -eu
program=$(realpath "$2")
cd "$(dirname "$0")/$1"
rm -rf data backup
"$program" sql --memory-limit 16MB --data data -f create.sql
if [ -d backup ]; then
    rm -r data
    mv backup data
fi
rm -f data/lock data/reserve
