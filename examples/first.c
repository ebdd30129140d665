/*
 * A first product.
 *
 *   cc first.c $(pkg-config --cflags --libs cktile) -o first && ./first
 */
#include <cktile.h>
#include <stdio.h>

int main(void)
{
    cktile_client *client;
    cktile_error error;
    if (cktile_connect(NULL, &client, &error) != CKTILE_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }

    const float a[2][3] = {{1, 2, 3}, {4, 5, 6}};
    const float b[3][2] = {{7, 8}, {9, 10}, {11, 12}};
    float d[2][2];
    const cktile_status status =
        cktile_gemm(client, &CKTILE_HOST(CKTILE_F32, a, 2, 3), &CKTILE_HOST(CKTILE_F32, b, 3, 2),
                    &CKTILE_HOST(CKTILE_F32, d, 2, 2), NULL, NULL);
    if (status == CKTILE_OK)
        printf("%g %g\n%g %g\n", d[0][0], d[0][1], d[1][0], d[1][1]);
    else
        fprintf(stderr, "%s\n", cktile_last_result(client)->message);
    cktile_disconnect(client);
    return status != CKTILE_OK;
}
