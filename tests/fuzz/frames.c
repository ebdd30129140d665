/* Mutates one message of a stream of frames, and mends its length, so that most inputs get past the framing.
 */
#include <string.h>

#include "proto/frame.h"
#include "tests/fuzz/fuzz.h"

#define MOST_FRAMES 256
#define MOST_MESSAGE_BYTES 2048

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    size_t starts[MOST_FRAMES], lengths[MOST_FRAMES], count = 0;
    ck_prefix prefix;
    ck_error error;
    for (size_t at = 0;
         count < MOST_FRAMES && at + CK_PREFIX_BYTES <= size &&
         ck_prefix_read(data + at, (ck_prefix){MOST_MESSAGE_BYTES, UINT32_MAX}, &prefix, &error) == CK_OK &&
         at + CK_PREFIX_BYTES + prefix.message_bytes <= size;
         at += CK_PREFIX_BYTES + (size_t)prefix.message_bytes + prefix.payload_bytes) {
        starts[count] = at + CK_PREFIX_BYTES;
        lengths[count++] = prefix.message_bytes;
    }
    if (count == 0 || size > most || seed % 4 == 0)
        return LLVMFuzzerMutate(data, size, most);

    const size_t chosen = seed / 4 % count, start = starts[chosen], old = lengths[chosen];
    const size_t room = old + most - size < MOST_MESSAGE_BYTES ? old + most - size : MOST_MESSAGE_BYTES;
    uint8_t message[MOST_MESSAGE_BYTES];
    memcpy(message, data + start, old);
    const uint32_t length = room > 0 ? (uint32_t)LLVMFuzzerMutate(message, old, room) : 0;
    memmove(data + start + length, data + start + old, size - start - old);
    memcpy(data + start, message, length);
    memcpy(data + start - 2 * sizeof length, &length, sizeof length);
    return size - old + length;
}
