/* Calls a program that was compiled ahead of time: on one thread, on OpenMP's, and with a bad index.
 *
 *   einjit build examples/ahead_of_time/model.ein --set batch=512 --threads 4 -o model.o
 *   cc -fopenmp -I. examples/ahead_of_time/main.c model.o -o model && ./model
 */
#include <omp.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "model.h"

#define LENGTH(array) (sizeof(array) / sizeof *(array))

static int32_t tokens[MODEL_INPUT_0_BYTES / sizeof(int32_t)];
static float embedding[MODEL_INPUT_1_BYTES / sizeof(float)];
static float hidden_weights[MODEL_INPUT_2_BYTES / sizeof(float)];
static float class_weights[MODEL_INPUT_3_BYTES / sizeof(float)];

static _Alignas(64) char scratch[MODEL_SCRATCH_BYTES];
static _Alignas(64) char parallel_scratch[MODEL_PARALLEL_SCRATCH_BYTES];

static void fill(float *weights, size_t length) {
    for (size_t i = 0; i < length; i++) weights[i] = (float)(i * i % 61) / 128 - 0.25f;
}

static void parallel_for(void *host, model_task *task, void *context, size_t count) {
    (void)host;
#pragma omp parallel for num_threads(MODEL_WORKERS) schedule(dynamic)
    for (size_t index = 0; index < count; index++) task(context, index, (size_t)omp_get_thread_num());
}

int main(void) {
    for (size_t i = 0; i < LENGTH(tokens); i++) tokens[i] = (int32_t)(i * 7 % 100);
    fill(embedding, LENGTH(embedding));
    fill(hidden_weights, LENGTH(hidden_weights));
    fill(class_weights, LENGTH(class_weights));

    float counts[MODEL_OUTPUT_0_BYTES / sizeof(float)], again[LENGTH(counts)];
    const void *inputs[] = {tokens, embedding, hidden_weights, class_weights};
    int status = model_run(inputs, (void *[]){counts}, scratch);
    if (status == 0) status = model_run_parallel(inputs, (void *[]){again}, parallel_scratch, parallel_for, NULL);
    if (status != 0) {
        fprintf(stderr, "error: %s\n", model_status_text(status));
        return 1;
    }
    for (size_t i = 0; i < LENGTH(counts); i++) printf("%.9g\n", counts[i]);
    printf("on %d threads: %s bits\n", MODEL_WORKERS, memcmp(counts, again, sizeof counts) ? "other" : "the same");

    tokens[3] = 100;
    printf("with a token of 100: %s\n", model_status_text(model_run(inputs, (void *[]){counts}, scratch)));
    return 0;
}
