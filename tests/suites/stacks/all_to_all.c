// SPDX-License-Identifier: GPL-2.0
/* Each rank sends each other a block that is too large to be sent eagerly, and checks what it gets. */
#include <err.h>
#include <mpi.h>
#include <stdio.h>

#define MAX_RANKS 8
#define WORDS (64 << 10)

static int sent[MAX_RANKS][WORDS], received[MAX_RANKS][WORDS];

static int word(int from, int to, int index)
{
	return (index * MAX_RANKS + from) * MAX_RANKS + to;
}

int main(int argc, char **argv)
{
	int rank, ranks;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	if (ranks > MAX_RANKS)
		errx(1, "%d ranks are more than %d", ranks, MAX_RANKS);
	for (int peer = 0; peer < ranks; peer++)
		for (int i = 0; i < WORDS; i++)
			sent[peer][i] = word(rank, peer, i);
	MPI_Alltoall(sent, WORDS, MPI_INT, received, WORDS, MPI_INT, MPI_COMM_WORLD);
	for (int peer = 0; peer < ranks; peer++)
		for (int i = 0; i < WORDS; i++)
			if (received[peer][i] != word(peer, rank, i))
				errx(1, "word %d of rank %d is wrong", i, peer);
	printf("rank %d: intact\n", rank);
	return MPI_Finalize();
}
