/* Shared memory, and the descriptors that bring it. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/e2e/service/cases.h"

enum {
    BYTES = 8192,
};

static void close_descriptor(void *descriptor)
{
    close(*(int *)descriptor);
}

static int kept(int descriptor)
{
    ck_assert_int_ge(descriptor, 0);
    session_defer(close_descriptor, wire_keep(&descriptor, sizeof descriptor));
    return descriptor;
}

static int region_of(off_t bytes, int seals)
{
    int descriptor = kept(memfd_create("test", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    ck_assert(ftruncate(descriptor, bytes) == 0 && fcntl(descriptor, F_ADD_SEALS, seals) == 0);
    return descriptor;
}

static const Ckwire__Done *share(wire *w, uint64_t region, uint64_t bytes, int descriptor)
{
    wire_send_descriptors(w, share_request(1, region, bytes), &descriptor, 1);
    return wire_serve(w, 1, NULL);
}

static void store_float(int descriptor, off_t offset, float value)
{
    ck_assert_int_eq(pwrite(descriptor, &value, sizeof value, offset), sizeof value);
}

static const Ckwire__Done *largest_in(wire *w, uint64_t region, uint64_t offset, int64_t count)
{
    return wire_call(w, convert_request(1, placed(CKTILE_F32, SHAPE(count), region, offset), NULL));
}

START_TEST(a_region_is_read_and_written_in_place)
{
    serve(NULL);
    wire *w = wire_open(server.address);
    int descriptor = region_of(BYTES, F_SEAL_SHRINK);
    WIRE_EXPECT(share(w, 5, BYTES, descriptor), CKTILE_OK, "");
    ck_assert_int_eq(mapped_regions(), 1);
    store_float(descriptor, 0, 1.5F);
    WIRE_EXPECT(wire_call(w, convert_request(1, placed(CKTILE_F32, SCALAR, 5, 0),
                                             placed(CKTILE_F64, SCALAR, 5, BYTES - 8))),
                CKTILE_OK, "");
    double widened = 0;
    ck_assert_int_eq(pread(descriptor, &widened, sizeof widened, BYTES - 8), sizeof widened);
    ck_assert_double_eq(widened, 1.5);
}
END_TEST

START_TEST(short_unsealed_and_foreign_descriptors_are_refused)
{
    serve(NULL);
    wire *w = wire_open(server.address);
    int ends[2];
    ck_assert_int_eq(pipe2(ends, O_CLOEXEC), 0);
    int file = kept(open(server.folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
    ck_assert_int_eq(ftruncate(file, BYTES), 0);
    const struct {
        int descriptor;
        uint64_t bytes;
        const char *cause;
    } bad[] = {
        {region_of(BYTES, F_SEAL_SHRINK), BYTES + 1, "bytes"},
        {region_of(BYTES, F_SEAL_SHRINK), UINT64_MAX, "bytes"},
        {region_of(BYTES, F_SEAL_SHRINK), 0, ""},
        {region_of(BYTES, F_SEAL_GROW), BYTES, "seal"},
        {region_of(BYTES, F_SEAL_SHRINK | F_SEAL_WRITE), BYTES, ""},
        {file, BYTES, "seal"},
        {kept(ends[0]), BYTES, "seal"},
        {kept(ends[1]), BYTES, "seal"},
    };
    for (int i = 0; i < COUNT_OF(bad); i++) {
        WIRE_EXPECT(share(w, 1, bad[i].bytes, bad[i].descriptor), CKTILE_INVALID_ARGUMENT, bad[i].cause);
        WIRE_EXPECT(largest_in(w, 1, 0, 1), CKTILE_NOT_FOUND, "region");
    }
    WIRE_EXPECT(wire_call(w, share_request(1, 1, BYTES)), CKTILE_INVALID_ARGUMENT, "descriptor");
    ck_assert_int_eq(mapped_regions(), 0);
}
END_TEST

START_TEST(a_place_must_lie_inside_a_region_of_this_connection)
{
    serve(NULL);
    wire *w = wire_open(server.address);
    WIRE_EXPECT(share(w, 5, BYTES, region_of(2 * BYTES, F_SEAL_SHRINK)), CKTILE_OK, "");
    WIRE_EXPECT(share(w, 5, BYTES, region_of(BYTES, F_SEAL_SHRINK)), CKTILE_ALREADY_EXISTS, "5");
    WIRE_EXPECT(share(w, 0, BYTES, region_of(BYTES, F_SEAL_SHRINK)), CKTILE_INVALID_ARGUMENT, "0");
    WIRE_EXPECT(largest_in(w, 5, 0, BYTES / 4), CKTILE_OK, "");
    WIRE_EXPECT(largest_in(w, 5, 1, 3), CKTILE_OK, "");
    WIRE_EXPECT(largest_in(w, 5, 4, BYTES / 4), CKTILE_INVALID_ARGUMENT, "region");
    WIRE_EXPECT(largest_in(w, 5, UINT64_MAX - 3, 2), CKTILE_INVALID_ARGUMENT, "region");
    WIRE_EXPECT(largest_in(wire_open(server.address), 5, 0, 1), CKTILE_NOT_FOUND, "5");
    WIRE_EXPECT(wire_call(w, REQUEST(1, UNSHARE, Unshare, unshare, .region = 5)), CKTILE_OK, "");
    WIRE_EXPECT(largest_in(w, 5, 0, 1), CKTILE_NOT_FOUND, "5");
    AWAIT(mapped_regions() == 0);
}
END_TEST

START_TEST(pipelined_descriptors_stay_with_their_frames)
{
    enum {
        REGIONS = 20
    };
    serve(NULL);
    wire *w = wire_open(server.address);
    for (int i = 1; i <= REGIONS; i++) {
        int descriptor = region_of(BYTES, F_SEAL_SHRINK);
        store_float(descriptor, 0, (float)i);
        wire_send(w, info_request(100 + i));
        wire_send_descriptors(w, share_request(200 + i, i, BYTES), &descriptor, 1);
    }
    for (int i = 1; i <= REGIONS; i++) {
        const Ckwire__Done *done = largest_in(w, i, 0, 1);
        WIRE_EXPECT(done, CKTILE_OK, "");
        ck_assert_float_eq(done->converted->largest, (float)i);
    }
}
END_TEST

START_TEST(descriptors_that_nothing_claims_do_not_pile_up)
{
    serve(NULL);
    wire *w = wire_open(server.address);
    int before = open_descriptors(), descriptors[16];
    for (int i = 0; i < COUNT_OF(descriptors); i++)
        descriptors[i] = region_of(BYTES, F_SEAL_SHRINK);
    for (int i = 0; i < 50; i++) {
        request_message *carrier = _i ? share_request(1, 1 + i, BYTES) : info_request(1);
        if (!wire_send_descriptors(w, carrier, descriptors, COUNT_OF(descriptors)) || !wire_receive(w))
            break;
    }
    AWAIT(open_descriptors() <= before + COUNT_OF(descriptors));
}
END_TEST

START_TEST(a_region_that_is_given_up_lasts_for_its_queued_requests)
{
    serve(NULL);
    gate *closed = gate_close(SHAPE(8, 8));
    wire *w = wire_open(server.address);
    int descriptor = region_of(BYTES, F_SEAL_SHRINK);
    WIRE_EXPECT(share(w, 1, BYTES, descriptor), CKTILE_OK, "");
    wire_send(w, copy_request(2, by_name("gate"), placed(CKTILE_F32, SHAPE(8, 8), 1, 0)));
    WIRE_EXPECT(wire_call(w, REQUEST(3, UNSHARE, Unshare, unshare, .region = 1)), CKTILE_OK, "");
    gate_open(closed);
    WIRE_EXPECT(wire_serve(w, 2, NULL), CKTILE_OK, "");
    float read[64];
    ck_assert_int_eq(pread(descriptor, read, sizeof read, 0), sizeof read);
    ck_assert_mem_eq(read, closed->contents->data, sizeof read);
    AWAIT(mapped_regions() == 0);
}
END_TEST

START_TEST(shared_memory_is_limited)
{
    serve(ARGUMENTS("--set", "max_regions=2", "--set", "tenant_shared_bytes=1M"));
    wire *w = wire_open(server.address);
    int descriptor = region_of(2 << 20, F_SEAL_SHRINK);
    WIRE_EXPECT(share(w, 1, 2 << 20, descriptor), CKTILE_RESOURCE_EXHAUSTED, "tenant_shared_bytes");
    WIRE_EXPECT(share(w, 1, BYTES, descriptor), CKTILE_OK, "");
    WIRE_EXPECT(share(w, 2, BYTES, descriptor), CKTILE_OK, "");
    WIRE_EXPECT(share(wire_open(server.address), 3, BYTES, descriptor), CKTILE_RESOURCE_EXHAUSTED,
                "max_regions");
}
END_TEST

void add_regions(Suite *suite)
{
    TCase *tcase = service_case(suite, "regions");
    tcase_add_test(tcase, a_region_is_read_and_written_in_place);
    tcase_add_test(tcase, short_unsealed_and_foreign_descriptors_are_refused);
    tcase_add_test(tcase, a_place_must_lie_inside_a_region_of_this_connection);
    tcase_add_test(tcase, pipelined_descriptors_stay_with_their_frames);
    tcase_add_loop_test(tcase, descriptors_that_nothing_claims_do_not_pile_up, 0, 2);
    tcase_add_test(tcase, a_region_that_is_given_up_lasts_for_its_queued_requests);
    tcase_add_test(tcase, shared_memory_is_limited);
}
