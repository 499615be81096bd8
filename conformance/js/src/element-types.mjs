const BY_SIZE = {
  1: `bool int1 int2 int4 int8 uint1 uint2 uint4 uint8 float4_e2m1fn float6_e2m3fn float6_e3m2fn float8_e3m4
      float8_e4m3 float8_e4m3b11fnuz float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e5m3fnu
      float8_e8m0fnu`,
  2: "int16 uint16 float16 bfloat16",
  4: "int32 uint32 float32 complex32 bcomplex32",
  8: "int64 uint64 float64 complex64",
  16: "complex128",
};

export const ELEMENT_SIZES = Object.fromEntries(
  Object.entries(BY_SIZE).flatMap(([size, dtypes]) => dtypes.split(/\s+/).map((dtype) => [dtype, Number(size)])),
);

// Doubles are enough: a product is exact up to 2^53, and one beyond that never rounds to less.
export const product = (numbers) => numbers.reduce((a, b) => a * b, 1);
export const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

export const byteSize = (dtype, shape) => ELEMENT_SIZES[dtype] * product(shape);
