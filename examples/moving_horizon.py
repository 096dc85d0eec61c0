"""Run moving-horizon estimation from a script: one call a sample, a late lab value, and a restart."""

import adm1opt as ao

plant = ao.example_plant().updated(sensors={"VFA": {"rel_std": 0.05}})
rows = ao.twin(plant, "low_high", seed=1, days=3, step="3h").table
online, feeds = ["biogas", "methane", "pH"], list(plant.feeds)

run = ao.MHE(horizon="1d").start(plant, plant.read_log(rows.iloc[:9]))
for time, row in rows.iloc[9:-1].iterrows():
    now = run.step(time, readings=row[online], feed=row[feeds])
    print(now, f"{now.solve.iterations} iterations, {1000 * now.solve.seconds:.0f} ms")

drawn_at = rows.index[16]
print("With the laboratory's value:", run.add_late(drawn_at, {"VFA": rows.loc[drawn_at, "VFA"]}))
run.save("checkpoint.npz")

run = ao.resume("checkpoint.npz")
now = run.step(rows.index[-1], readings=rows.iloc[-1][online], feed=rows.iloc[-1][feeds])
print("After a restart:", now)
