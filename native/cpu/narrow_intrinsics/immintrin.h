// Stands before gcc's <immintrin.h>, and leaves out AVX-512 for the CPU variants that lack it. Those declarations are
// five sixths of the header, and take longer to parse than a small source takes to compile. The object code is the same.
#pragma once
#pragma GCC system_header

#if defined(__AVX512F__) || defined(__GFNI__)
#include_next <immintrin.h>
#else

#define _IMMINTRIN_H_INCLUDED  // without which its parts refuse to be included
#include <x86gprintrin.h>
#include <smmintrin.h>

#ifdef __AVX__
#include <avxintrin.h>
#include <avx2intrin.h>
#include <avxvnniintrin.h>
#include <f16cintrin.h>
#include <fmaintrin.h>
#endif

#endif
