#!/bin/sh
# cktile-cli as people use it, and as they mistype it.
set -eu
# shellcheck source=tests/client/cli.sh
. "$CKTILE_TEST_SOURCE/tests/client/cli.sh"

# npy FILE TYPE SHAPE BYTE...: a .npy of those bytes.
npy() {
    file=$1 type=$2 shape=$3
    shift 3
    printf '\223NUMPY\001\000\166\000%-117s\n' "{'descr': '$type', 'fortran_order': False, 'shape': ($shape)}" >"$file"
    for byte; do
        printf '%b' "\\0$(printf %o $((byte & 255)))"
    done >>"$file"
}

# matrix FILE SHAPE BYTE...: one of i8.
matrix() {
    file=$1
    shift
    npy "$file" '|i1' "$@"
}

# holds OPERAND VALUE...: its elements, rounded to whole numbers, are those.
holds() {
    operand=$1
    shift
    cli convert "$operand" -o values.npy --to i32
    values=$(tail -c $((4 * $#)) values.npy | od -An -v -td4 | xargs)
    [ "$values" = "$*" ] || fail "$operand holds $values, not $*"
}

# ---- With no daemon ----

export CKTILE_SERVER="unix:$scratch/absent"
for command in $(cli --help | sed -n '/^Commands:/,/^$/s/^  \([a-z0-9]*\) .*/\1/p'); do
    says "  cktile-cli $command" "$command" --help
done
says "Usage: cktile-cli gemm" help gemm
refuses 2 "no command"
refuses 2 "unknown command 'frob\\x1b[2J\\x0a\\xff'" "$(printf 'frob\033[2J\n\377')"
refuses 2 "unknown option '--frob'" gemm --frob
refuses 2 "an operand is missing" gemm a.npy -o out.npy
refuses 2 "unexpected operand 'c.npy'" gemm a.npy b.npy c.npy -o out.npy
refuses 2 "--output is missing" gemm a.npy b.npy
refuses 2 "--alpha needs a value" gemm a.npy b.npy --alpha
refuses 2 "not a finite number" gemm a.npy b.npy -o out.npy --alpha 1,5
refuses 2 "--beta needs --c" gemm a.npy b.npy -o out.npy --beta 2
refuses 2 "without --ids or --gate" gemm a.npy b.npy -o out.npy --gate halves --check
refuses 2 "relu, gelu, silu" gemm a.npy b.npy -o out.npy --act tanh
refuses 2 "unknown type 'float'" convert a.npy -o out.npy --to float
refuses 2 "not a positive f32" convert a.npy -o out.safetensors --to fp4 --scale 1e-60
refuses 2 "--stride" conv2d a.npy b.npy -o out.npy --stride 0
refuses 2 "is not @NAME" put a.npy w
refuses 2 "MxNxK" bench --shape 4x4
refuses 2 "not a shape" random 4by4 -o out.npy
refuses 2 "unix:PATH" --server nowhere info
refuses 1 "start a daemon with 'cktiled" info
refuses 1 "overflows" random 4294967296x4294967296 -o out.npy

matrix a.npy 2,3 1 2 3 4 5 6
matrix b.npy 3,2 7 8 9 10 11 12
matrix v.npy 2, -100 1
says "[2, 2] strides [-2, 3] offset 2" describe 'a.npy[:, ::-2][T]'
says "shape       [2, 3, 2]" describe 'a.npy[pad=1,1,0][window=1,2]'
refuses 1 "5 is outside dimension 1" describe 'a.npy[0,1:5]'
refuses 1 "[2, 3] does not fit [4]" describe 'a.npy[reshape=4]'
refuses 2 "is no view" describe 'a.npy[flip]'
cli random 5x7 -o seeded.npy --seed 1
cli random 5x7 -o same.npy --seed 1
cli random 5x7 -o other.npy --seed 2
cmp seeded.npy same.npy || fail "one seed gave two results"
! cmp -s seeded.npy other.npy || fail "two seeds gave one result"

# ---- Products ----

# shellcheck disable=SC2119 # the default daemon
daemon_start
says "d.npy: i32 [2, 2]" gemm a.npy b.npy -o d.npy --check
holds d.npy 58 64 139 154
cli convert d.npy -o c.npy --to f16
cli convert v.npy -o bias.npy --to f32
says "f32 [2, 2]" gemm a.npy b.npy -o e.npy --alpha 2 --c c.npy --beta -1 --bias bias.npy --act relu --check
holds e.npy 0 65 39 155
says "check passed on all 4" gemm b.npy a.npy --trans-a --trans-b --scale-a bias.npy --scale-b 'bias.npy[0]' \
    -o e.npy --check
holds e.npy 580000 1390000 -6400 -15400
says '"sampled": false' gemm 'a.npy[0]' 'a.npy[1]' -o e.npy --check --json
holds e.npy 32

cli random 2x1x33x70 -o x.safetensors --dtype bf16
cli random 3x45x70 -o w.safetensors:w --dtype nvfp4 --seed 1
says "bf16 [2, 3, 33, 45]" gemm x.safetensors w.safetensors:w --trans-b -o y.safetensors --act gelu --check
says "check passed" gemm 'x.safetensors[...,:37]' 'w.safetensors:w[1,:,:37]' --trans-b -o e.npy --check
says "on a sample of" gemm 'seeded.npy[0,0][broadcast=9000000,4]' 'seeded.npy[:4,:1]' -o @tall --check
cli rm @tall

cli random 2x9x8x3 -o image.npy
cli random 4x3x3x3 -o filter.npy --seed 1
says "f32 [2, 5, 2, 4]" conv2d image.npy filter.npy -o e.npy --stride 2 --pad 1,0 --dilation 1,2 --check
cli conv2d 'a.npy[reshape=1,2,3,1]' 'b.npy[:2][reshape=1,2,2,1]' -o e.npy >stdout
holds e.npy 109 143
cli random 6x3x3x1 -o depthwise.npy --seed 2
cli random 6 -o six.npy
says "check passed" conv2d image.npy depthwise.npy -o e.npy --groups 3 --pad 1 --bias six.npy --scale-b six.npy --check
refuses 1 "groups do not divide" conv2d image.npy depthwise.npy -o out.npy --groups 2

says "[2, 2] among 2 vectors" search a.npy 'b.npy[T]' -k 2 -o best.safetensors
holds best.safetensors:scores 64 58 154 139
holds best.safetensors:indices 1 0 1 0
says "[1] among 2 vectors" search 'a.npy[0]' 'b.npy[T]' -k 1 --bias 'bias.npy[::-1]' --scale 'c.npy[0,0]' -o best.safetensors
holds best.safetensors:scores 3612
refuses 1 "cannot choose 3 among 2" search a.npy 'b.npy[T]' -k 3 -o best.safetensors
refuses 1 "must be [Q, D]" search a.npy b.npy -k 1 -o best.safetensors
refuses 2 "file of their own" search a.npy 'b.npy[T]' -k 1 -o out.npy

# The sum of f32 overflows, where the true one does not.
cli gemm 'a.npy[:1,:1]' 'a.npy[:1,:1]' --alpha 1e30 -o huge.npy >stdout
refuses 1 "the check failed: element [0, 0] is inf" gemm huge.npy huge.npy --alpha 1e-30 -o out.npy --check
refuses 1 "A is [2, 3] and B is [2, 3]" gemm a.npy a.npy -o out.npy
refuses 1 "channels differ" conv2d image.npy 'filter.npy[...,:2]' -o out.npy
refuses 1 "missing.npy" gemm a.npy missing.npy -o out.npy
refuses 1 "no_such_kernel" gemm a.npy b.npy -o out.npy --kernel no_such_kernel
refuses 1 "a.npy" gemm 'a.npy[T]' b.npy --trans-b -o a.npy
refuses 2 "written whole" gemm a.npy b.npy -o 'out.npy[T]'
head -c 130 a.npy >short.npy
refuses 1 "short.npy" gemm short.npy b.npy -o out.npy
holds a.npy 1 2 3 4 5 6

# ---- Conversions ----

cli convert b.npy -o b4.safetensors --to fp4 --scale 2
holds b4.safetensors 8 8 8 8 12 12
cli convert b4.safetensors -o e.npy --to f16 --scale 3
holds e.npy 12 12 12 12 18 18
refuses 2 "--scale is for fp4" convert a.npy -o out.npy --to f32 --scale 2

# ---- Resident tensors ----

cli put a.npy @a
cli put w.safetensors:w @w
cli get @a -o back.safetensors:w
cli get @w -o back.safetensors:w
refuses 1 "other tensors would be lost" get @w -o back.safetensors:v
refuses 1 "other tensors would be lost" dequantize w.safetensors -o back.safetensors:v
cmp w.safetensors back.safetensors || fail "a quantized tensor came back changed"
cli gemm @a b.npy -o @d >stdout
says "check passed" gemm '@a[1:]' b.npy --c '@d[:1]' -o '@d[:1]' --check
holds @d 197 218 139 154
cli put 'b.npy[:2,0]' '@a[:,-1]'
holds '@a[T]' 1 4 2 5 7 9
refuses 1 "is [2], but the result is [3]" put 'b.npy[:,0]' '@a[:,-1]'
refuses 1 "their K differ" gemm @a @a -o @a
holds @a 1 2 7 4 5 9

odd=$(printf '@tab\there[0]')
cli put a.npy "${odd}[]" 2>stderr || fail "a name with odd characters was refused: $(cat stderr)"
says '@tab\x09here[0]' ls
says '"name": "tab\there[0]"' ls --json
cli rm "$odd" @a @d @w
[ -z "$(cli ls)" ] || fail "rm left names"
refuses 1 '"w"' get @w -o out.npy

# ---- Programs ----

"$CKTILE_TEST_BUILD/tests/client/save_program" p.safetensors
"$CKTILE_TEST_BUILD/tests/client/save_program" counting.safetensors counting
says "state       total: i32 [2, 2]" --server "unix:$scratch/absent" describe p.safetensors
says '"kind": "output"' describe p.safetensors --json
says "shape       [3, 2]" describe p.safetensors:weight.0
says "r.safetensors: y, i32 [2, 2]" run p.safetensors x=a.npy -o r.safetensors
holds r.safetensors:y 58 64 139 154
cli run p.safetensors 'x=a.npy[::-1]' total=r.safetensors:total -o again.safetensors >stdout
holds again.safetensors:total 197 218 197 218

cli put p.safetensors @p --publish
says "program" ls
says "@p/weight.0" ls
cli put p.safetensors @p --private
! cli ls | grep -q '^@p.*published' || fail "a program was not withdrawn"
cli put p.safetensors @p --publish
cli put p.safetensors @p
says "@p/weight.0" ls
says "gemm a=x:i8[2,3] b=weight.0:i8[3,2]" describe @p
cli put d.npy @total
cli run @p x=a.npy total=@total y=@y >stdout
cli run @p x=a.npy total=@total 'y=@y[T]' >stdout
holds @total 174 192 417 462
holds @y 58 139 64 154
cli get @p -o back.safetensors
cmp p.safetensors back.safetensors || fail "a program came back changed"

refuses 2 "the input 'x' is missing: it is i8 [2, 3]" run @p -o r.safetensors
refuses 2 "'z=a.npy' is not NAME=OPERAND" run @p z=a.npy -o r.safetensors
refuses 2 "given twice" run @p x=a.npy x=a.npy -o r.safetensors
refuses 2 "--output is missing, for the state 'total'" run @p x=a.npy
refuses 2 "takes only @NAME" run @p x=a.npy y=out.npy -o r.safetensors
refuses 2 "file of their own" run @p x=a.npy -o out.npy
refuses 2 "file of its own" get @p -o out.npy
refuses 1 'parameter "x": it is i8 [2, 3], but was given i8 [3, 2]' run @p x=b.npy total=@total y=@y
refuses 1 "may not be one of the inputs" run p.safetensors x=a.npy -o p.safetensors
refuses 1 "holds tensors, but no program" run r.safetensors -o again.safetensors
refuses 1 "holds tensors, but no program" run a.npy
refuses 1 "a program, not a tensor" gemm p.safetensors b.npy -o out.npy
refuses 1 "a tensor, not a program" run @y
refuses 1 "a program, not a tensor" gemm @p b.npy -o out.npy
refuses 1 "writes its weight 0" put counting.safetensors @counting --publish
holds @y 58 139 64 154
says 'output=total:i32[2,2] expression="a + b"' describe @p

# Nothing of these may move the state.
refuses 2 "'total' and 'y' would both write @total" run @p x=a.npy total=@total y=@total
refuses 2 "would both write @total" run @p x=a.npy 'total=@total[T]' 'y=@total[]'
refuses 1 "a name has 1 to 255 bytes" run @p x=a.npy total=@total "y=@$(printf %0256d 0)"
refuses 1 "a name must be UTF-8" run @p x=a.npy total=@total "y=@$(printf 'caf\351')"
refuses 1 "absent/r.safetensors" run @p x=a.npy total=@total -o absent/r.safetensors
"$CKTILE_TEST_BUILD/tests/client/save_program" reserved.safetensors plain __metadata__
refuses 1 "would be named '__metadata__'" run reserved.safetensors x=a.npy total=@total -o r.safetensors
cp p.safetensors damaged.safetensors
printf x | dd of=damaged.safetensors bs=1 seek=$(($(wc -c <p.safetensors) - 1)) conv=notrunc 2>stderr
refuses 1 "weight.0 does not match its checksum" run damaged.safetensors x=a.npy total=@total y=@y
refuses 1 "weight.0 does not match its checksum" put damaged.safetensors @damaged --publish
holds @total 174 192 417 462
cli rm @p @total @y
[ -z "$(cli ls)" ] || fail "a program left names"
sum=$(tail -c 6 p.safetensors | sha256sum | cut -c 1-64)
grep -qF "\"cktile.sha256.weight.0\":\"$sum\"" p.safetensors || fail "a checksum is not the weight's SHA-256"

# names NAME...: those are all.
names() {
    [ "$(cli ls | cut -d ' ' -f 1 | xargs)" = "$*" ] || fail "the names are not '$*', but: $(cli ls)"
}

cli put a.npy @p/weight.0
cli put p.safetensors @p
refuses 1 "@p/weight.0 exists and is not a weight" put p.safetensors @p --publish
cli rm @p
holds @p/weight.0 1 2 3 4 5 6
cli rm @p/weight.0
cli put p.safetensors @p --publish
cli put @p @p
cli put @p @q --publish
names @p @p/weight.0 @q @q/weight.0
cli put a.npy @p
cli put b.npy @q/weight.0
cli rm @q
names @p @q/weight.0
cli put p.safetensors @p
cli gemm a.npy b.npy -o @p >stdout
cli rm @p @q/weight.0
cli put a.npy @p/weight.0 --publish # as an interrupted put leaves it
cli put p.safetensors @p --publish
cli put a.npy @z
cli rm @p @p/weight.0 @z
names

# NumPy's default integers, 1 and -2, and 1 and 2^31.
npy long.npy '<i8' 2, 1 0 0 0 0 0 0 0 -2 -1 -1 -1 -1 -1 -1 -1
npy wide.npy '>i8' 2, 0 0 0 0 0 0 0 1 0 0 0 0 128 0 0 0
cli run p.safetensors x=a.npy 'total=long.npy[broadcast=2,2]' -o r.safetensors >stdout
holds r.safetensors:total 59 62 140 152
refuses 1 "wide.npy: it holds 2147483648, which does not fit i32" \
    run p.safetensors x=a.npy 'total=wide.npy[broadcast=2,2]' -o r.safetensors
refuses 1 "narrow it with --from i32" put long.npy @long
cli put long.npy @long --from i32
holds @long 1 -2
cli rm @long
refuses 1 "1 of the ids names no expert" \
    gemm 'seeded.npy[:1]' 'seeded.npy[T][broadcast=2,7,5]' --ids 'long.npy[reshape=1,2]' -o out.npy

# ---- The daemon ----

says '"requests_served"' info --json
says "max_requests" info
says "INSTRUCTION" kernels
says "tests passed" selftest --report report.json
! grep skipped stdout || fail "selftest left out what the daemon has"
for part in '"arch": "' '"name": "grouped products"' '"ok": true' '"shape": \['; do
    grep -q "$part" report.json || fail "the report lacks $part"
done
! cli selftest --report missing/report.json 2>stderr || fail "a report that has no place went unnoticed"
says '"requests": 30' bench --shape 3x40x64 --b-dtype mxfp4 --resident b --clients 3 --depth 2 --requests 10 --json
says "transport unix" bench --shape 64 --transport socket --seconds 0.05
says "GB/s" bench upload --size 1M --requests 2
says '"gb_per_second"' bench download --size 1M --transport socket --requests 2 --json
[ -z "$(cli ls)" ] || fail "selftest or bench left names"
! cli info >/dev/full 2>stderr || fail "a full disk went unnoticed"
