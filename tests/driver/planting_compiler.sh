#!/bin/sh
# Runs $PLANTED_COMPILER. In the kernel that is compiled n-th, from 0, it first puts the text of the file $PLANTS/n.
for word; do
  case $word in */kernel.cpp | */kernel.maca) source=$word ;; esac
done
line=$(grep -n -m1 'kernel_[0-9a-f]*(.*{$' "${source:-/dev/null}" | cut -d: -f1)
if [ -n "$line" ]; then
  order=0
  until mkdir "$PLANTS/compiled-$order" 2>/dev/null; do order=$((order + 1)); done
  sed -i "${line}r $PLANTS/$order" "$source"
fi
exec "$PLANTED_COMPILER" "$@"
