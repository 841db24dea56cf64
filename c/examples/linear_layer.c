/* Parses a program, compiles it for a transposed input, runs it, and compares with the interpreter.
 *
 *   cargo build --release -p einjit-c
 *   cc -Ic/include c/examples/linear_layer.c -Ltarget/release -leinjit_c -lm -o linear_layer
 *   LD_LIBRARY_PATH=target/release ./linear_layer
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "einjit.h"

enum { BATCH = 5, FEATURES = 30, CLASSES = 4 };

static const char *const source = "input x: f32[batch, features]\n"
                                  "param w: f32[features, classes]\n"
                                  "y = softmax(einsum('bf,fc->bc', x, w), axis=1)\n"
                                  "output y\n";

static void check(EinjitStatus status) {
    if (status == EINJIT_STATUS_OK) return;
    fprintf(stderr, "error: %s\n", einjit_last_error());
    exit(1);
}

int main(void) {
    float x[BATCH][FEATURES], w_transposed[CLASSES][FEATURES], y[2][BATCH][CLASSES];
    for (int f = 0; f < FEATURES; f++) {
        for (int b = 0; b < BATCH; b++) x[b][f] = sinf((float)(b + f));
        for (int c = 0; c < CLASSES; c++) w_transposed[c][f] = cosf((float)(c * f)) / 8;
    }
    EinjitLayout layouts[] = {
        {.dtype = "f32", .rank = 2, .shape = (size_t[]){BATCH, FEATURES}},
        {.dtype = "f32", .rank = 2, .shape = (size_t[]){FEATURES, CLASSES}, .strides = (ptrdiff_t[]){1, FEATURES}},
    };

    EinjitProgram *program;
    check(einjit_parse(source, &program));
    const char *backends[] = {"jit", "interpreter"};
    for (int i = 0; i < 2; i++) {
        EinjitOptions options = {.size = sizeof options, .backend = backends[i], .no_fallback = true};
        EinjitCompiled *compiled;
        check(einjit_compile(program, layouts, 2, &options, &compiled));

        const EinjitLayout *results;
        size_t count;
        check(einjit_outputs(compiled, &results, &count));
        check(einjit_run(compiled, (const void *[]){x, w_transposed}, 2, (void *[]){y[i]}, count));
        printf("%s: %s[%zu, %zu]\n", backends[i], results->dtype, results->shape[0], results->shape[1]);
        einjit_free_compiled(compiled);
    }
    einjit_free_program(program);

    for (int b = 0; b < BATCH; b++)
        for (int c = 0; c < CLASSES; c++)
            if (!(fabsf(y[0][b][c] - y[1][b][c]) < 1e-6f)) return 1;
    puts("the results match");

    if (einjit_parse("y = exp(", &program) == EINJIT_STATUS_SYNTAX) printf("a bad program: %s\n", einjit_last_error());
    return 0;
}
