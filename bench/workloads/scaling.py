"""Time against size without generation, from 100 MB to ten times the rows or the columns."""

from bench.harness import Setting, Table, timed
from bench.race import ours
from bench.simulated import planted


def run(setting: Setting) -> list[Table]:
    shrink, rows = 10 if setting.quick else 1, []
    for height, width in ((2000, 6250 // shrink), (62_500 // shrink, 200)):
        for factor in ((1, 1), (10, 1), (1, 10)):
            data = planted(height * factor[0], width * factor[1])
            method = ours(data.X, data.y, generate=False)
            method()
            seconds, found = timed(method, 5)
            if factor == (1, 1):
                base = seconds
            shape = dict(zip(("rows", "columns"), data.X.shape, strict=True))
            timing = {
                "MB": data.X.nbytes // 10**6,
                "seconds": seconds,
                "÷ smallest": seconds / base,
            }
            rows.append(shape | timing | data.tally(found or ()))
    return [Table("Scaling", rows)]
