/* In place of Arm's core driver: each call goes to ethos_u.py. */
#include <stddef.h>
#include <stdint.h>

struct ethosu_driver;

uintptr_t nnkiln_npu_reserve(uintptr_t, uintptr_t, uintptr_t, uintptr_t);
uintptr_t nnkiln_npu_release(uintptr_t, uintptr_t, uintptr_t, uintptr_t);
uintptr_t nnkiln_npu_invoke(uintptr_t, uintptr_t, uintptr_t, uintptr_t);

struct ethosu_driver *ethosu_reserve_driver(void)
{
    return (struct ethosu_driver *)nnkiln_npu_reserve(0, 0, 0, 0);
}

void ethosu_release_driver(struct ethosu_driver *driver)
{
    nnkiln_npu_release((uintptr_t)driver, 0, 0, 0);
}

int ethosu_invoke_v3(struct ethosu_driver *driver, const void *payload, int bytes, uint64_t *bases,
                     const size_t *sizes, int count, void *user)
{
    const uintptr_t arguments[] = {
        (uintptr_t)payload, (uintptr_t)bytes, (uintptr_t)bases, (uintptr_t)sizes, (uintptr_t)count,
    };

    (void)user;
    return (int)nnkiln_npu_invoke((uintptr_t)driver, (uintptr_t)arguments, 0, 0);
}
