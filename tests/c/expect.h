// The assertions of the test programs, in C and in C++.
#ifndef EXPECT_H
#define EXPECT_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorcask.h"

static inline void expect(int holds, const char* what, const char* file, int line) {
    if (holds) return;
    fprintf(stderr, "%s:%d: not true: %s\nthe last error: %s\n", file, line, what, tcask_last_error());
    abort();
}

#define EXPECT(...) expect(!!(__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
#define OK(call) EXPECT((call) == TCASK_OK)
#define FAILS(status, words, call) EXPECT((call) == TCASK_##status && strstr(tcask_last_error(), words))
#define SAME(ours, theirs) (strcmp(ours, theirs) == 0)

#ifdef __cplusplus
#include "tensorcask/base.hpp"

template <class Action>
tcask_status thrown_by(Action action) {
    try {
        action();
        return TCASK_OK;
    } catch (const tensorcask::Error& error) {
        return error.status();
    }
}

#define THROWS(status, ...) EXPECT(thrown_by([&] { (void)(__VA_ARGS__); }) == TCASK_##status)
#endif

#endif
