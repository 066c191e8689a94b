# Builds against an installed troupe, from any folder. A plugin links nothing of troupe's.
PLUGIN = $(CC) -O2 -Wall -Wextra $(CFLAGS) -shared -fPIC -fvisibility=hidden -o $@ $< \
	`pkg-config --cflags troupe`

all: troupe-blas.so troupe-onednn.so

troupe-blas.so: blas.c
	$(PLUGIN) `pkg-config --cflags --libs openblas`

troupe-onednn.so: onednn.c
	$(PLUGIN) -ldnnl -fopenmp
