<substrate>
  <param name="TS" value="450"/>
  <param name="fRF" value="0.15"/>
  <param name="fRP" value="0.25"/>
  <param name="fRFe" value="0.03"/>
  <param name="fRA" value="0.22"/>
  <param name="fOTSrf" value="0.5"/>
  <param name="fsOTS" value="0.4"/>
  <param name="ffOTS" value="0.6"/>
  <param name="aXI" value="0.3"/>
  <param name="aSi" value="0.01"/>
  <param name="NH4" value="5"/>
  <param name="FFS" value="2"/>
  <param name="KS43" value="300"/>
  <param name="pH" value="8"/>
</substrate>
