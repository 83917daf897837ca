#include <stdio.h>

int greeting(void);

int main(void) { return printf("the answer is %d\n", greeting()) < 0; }
