"""Follow a plant sample by sample, take a lab value that comes late, survive a restart, and look ahead."""

import adm1opt as ao

plant = ao.example_plant().updated(sensors={"VFA": {"rel_std": 0.05}})
twin = ao.twin(plant, "low_high", seed=1, days=12, step="3h")
rows, online = twin.table.iloc[:28], ["biogas", "methane", "pH"]

run = ao.UKF().start(plant, plant.read_log(rows.iloc[:9]))
for time, row in rows.iloc[9:].iterrows():
    now = run.step(time, readings=row[online], feed=row[list(plant.feeds)])
print("Without the laboratory:", now)

drawn_at = rows.index[16]
run.add_late(drawn_at, {"VFA": rows.loc[drawn_at, "VFA"]})
run.save("checkpoint.npz")

run = ao.resume("checkpoint.npz")
print("With a sample of 33 hours ago:", run.now)

ahead = run.now.forecast(feed={"maize": 30}, days=10)
print(f"On 30 t/d of maize, FOS/TAC passes 0.6 with a probability of {ahead['alarm_probability'].max():.0%}")
ahead.plot().savefig("forecast.png")
